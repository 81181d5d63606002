//! First guesses, from grids over what a local search cannot find: when the frames are, and where the bands lie.

use super::evidence::Evidence;
use super::guess::Guess;
use crate::config::{MelConfig, MelNorm, MelScale};
use crate::mel_array::mean_and_deviation;
use melwave_core::mel::log_mel;
use melwave_core::mel::{band_centre, to_mel};

/// The clip's level is measured this many times in a hop.
const FINE: usize = 4;
/// Narrow bands over the whole spectrum, which each band of the mel is compared with.
const PROBES: usize = 384;

/// `[bands, frames]` from `[frames, bands]`, each band with mean 0 and norm 1, or all 0.
fn normalized(mel: &[f32], bands: usize) -> Vec<Vec<f32>> {
    let band = |band: usize| {
        let values = mel[band..].iter().step_by(bands);
        let (mean, deviation) = mean_and_deviation(values.clone());
        let norm = deviation * ((mel.len() / bands) as f64).sqrt();
        values.map(|&value| if norm > 1e-6 { ((f64::from(value) - mean) / norm) as f32 } else { 0.0 }).collect()
    };
    (0..bands).map(band).collect()
}

fn envelope(mel: &[f32], bands: usize) -> Vec<f32> {
    let rows = normalized(mel, bands);
    (0..mel.len() / bands).map(|frame| rows.iter().map(|row| row[frame]).sum()).collect()
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// The hop and the onset at which the mel's level follows the clip's best. The mel has `frames` in `seconds`.
pub fn timing(whole: &Evidence, frames: usize, seconds: f64) -> Guess {
    let rate = whole.audio.rate.min(48_000);
    let clip = whole.audio.at(rate);
    let samples = seconds * f64::from(rate);
    let rough = samples / frames as f64;
    let mut guess = Guess::plain(rate, whole.mels);
    let win = (4.0 * rough).clamp(0.025 * f64::from(rate), 0.06 * f64::from(rate)) as usize;
    guess.set_window(win, (win * 3 / 2).next_power_of_two());

    let fine = (rough as usize / FINE).max(1);
    let fmax = f64::from(rate / 2).min(8000.0);
    let config = MelConfig { hop: fine, pad: guess.mel.n_fft / 2, mels: 24, fmax, floor: 1e-6, ..guess.mel.clone() };
    let own = envelope(&log_mel(&clip, &config), config.mels);
    let given = normalized(&envelope(&whole.given, whole.mels), 1).remove(0);
    let correlation = |hop: f64, centre: f64| {
        let level =
            |frame: usize| own[(((frame as f64 * hop + centre) / fine as f64 + 0.5) as usize).min(own.len() - 1)];
        let levels: Vec<f32> = (0..given.len()).map(level).collect();
        dot(&levels, &given) / (mean_and_deviation(levels.iter()).1 as f32 + 1e-9)
    };
    // Padding moves the count of frames, and the first one's centre, by a few hops.
    let hops = (-15..=30).map(|thirds| samples / (frames as f64 + f64::from(thirds) / 3.0));
    let grid = hops.flat_map(|hop| (-9..=15).map(move |thirds| (hop, hop * f64::from(thirds) / 3.0)));
    let best = grid.map(|(hop, centre)| (correlation(hop, centre), hop, centre)).max_by(|a, b| a.0.total_cmp(&b.0));
    let (_, hop, centre) = best.expect("the grid is not empty");
    Guess { hop, onset: centre - guess.mel.win as f64 / 2.0, ..guess }
}

/// For each scale, the edges that put the mel's bands where the clip's spectrum moves most like them.
pub fn band_edges(evidence: &Evidence, timed: &Guess) -> [Guess; 2] {
    let nyquist = f64::from(timed.mel.rate) / 2.0;
    let probes = timed.with(|guess| {
        let mel = &mut guess.mel;
        (mel.mels, mel.fmax, mel.scale, mel.norm) = (PROBES, nyquist, MelScale::Htk, MelNorm::None);
    });
    let energies: Vec<f32> = evidence.predict(&probes).iter().map(|nats| nats.exp()).collect();
    let reach = (PROBES * 4 / 5 / evidence.mels).max(2);
    let widened = |at: usize| {
        let column = &energies[at - at % PROBES..][..PROBES];
        let probe = at % PROBES;
        let near = (probe + 1).saturating_sub(reach)..(probe + reach).min(PROBES);
        near.map(|other| column[other] * (reach - other.abs_diff(probe)) as f32).sum::<f32>().max(1e-5).ln()
    };
    let own = normalized(&(0..energies.len()).map(widened).collect::<Vec<_>>(), PROBES);
    let residuals =
        |band: &Vec<f32>| own.iter().map(|probe| (1.0 - dot(band, probe).clamp(0.0, 1.0).powi(2)).sqrt()).collect();
    let residuals: Vec<Vec<f32>> = normalized(&evidence.given, evidence.mels).iter().map(residuals).collect();
    let per_probe = to_mel(nyquist, MelScale::Htk) / (PROBES + 1) as f64;
    let misfit = |mel: &MelConfig| -> f32 {
        let probe = |band: usize| (to_mel(band_centre(mel, band as f64), MelScale::Htk) / per_probe - 0.5) as usize;
        residuals.iter().enumerate().map(|(band, row)| row.get(probe(band)).unwrap_or(&1.0)).sum()
    };
    [MelScale::Slaney, MelScale::Htk].map(|scale| {
        let tops =
            (0..).map(|step| 2000.0 * 1.012f64.powi(step)).take_while(|&fmax| fmax < (1.6 * nyquist).max(2001.0));
        let grid = tops.flat_map(|fmax| (0..=16).map(move |step| (25.0 * f64::from(step), fmax)));
        let scored = grid
            .map(|(fmin, fmax)| MelConfig { fmin, fmax, scale, ..timed.mel.clone() })
            .map(|mel| (misfit(&mel), mel));
        Guess { mel: scored.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the grid is not empty").1, ..timed.clone() }
    })
}
