//! Batches whose items are all equally long, with silence beyond the frames of a clip that are in use.

use anyhow::Result;

use super::{Corpus, Span};
use crate::architecture::Geometry;
use crate::features::{MelSource, emphasise};

impl Corpus {
    /// Fills `wave`. Unless mels were given, an item's are those of its own wave, silence included.
    pub(super) fn padded_items(&self, spans: &[Span], geometry: Geometry, wave: &mut Vec<f32>) -> Result<MelSource> {
        let recipe = &self.recipe;
        let hop = self.recipe.hop;
        let mut columns = Vec::new();
        let mut starts = Vec::new();
        let mut floors = Vec::new();
        for span in spans {
            let clip = &self.clips[span.clip];
            let range = self.wave_range(span, geometry);
            let origin = wave.len();
            let frames = span.speed.apply_to(&clip.frames);
            let count = geometry.columns(span.frames);
            let heard = range.start.max((frames.start * hop) as isize)..range.end.min((frames.end * hop) as isize);
            wave.resize(origin + (heard.start - range.start) as usize, 0.0);
            self.append(&Span { speed: span.speed.filling_top(), ..*span }, heard, wave)?;
            wave.resize(origin + range.len(), 0.0);
            if self.given.is_none() {
                starts.extend((0..count).map(|column| (origin + column * hop) as u32));
                floors.resize(starts.len(), span.floor(clip, recipe));
                continue;
            }
            let before = (span.first - frames.start).min(geometry.columns[0]);
            let heard = span.first - before..frames.end.min(span.first + span.frames + geometry.columns[1]);
            let start = columns.len();
            let silence = (0..recipe.mels).map(|band| recipe.floor_value(band));
            columns.extend(silence.cycle().take(count * recipe.mels));
            let own = &mut columns[start + (geometry.columns[0] - before) * recipe.mels..][..heard.len() * recipe.mels];
            own.copy_from_slice(&self.columns(span.clip, heard)?);
            recipe.amplify(own, span.gain);
        }
        Ok(match self.given {
            Some(_) => MelSource::Stored(columns),
            None => {
                let mut samples = wave.clone();
                // An item's first sample, which follows another item's last, lies under a window's zero.
                emphasise(recipe, &mut samples);
                MelSource::Audio { samples, starts, floors }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::architecture::{Architecture, AudioConfig};
    use crate::config::{MelConfig, TrainConfig};
    use crate::data::inputs::{Accept, Inputs};
    use crate::data::{Reading, Sampler};

    #[test]
    fn items_are_equally_long_and_hear_only_the_frames_in_use() -> Result<()> {
        let recipe = MelConfig::named("hifigan").unwrap();
        let inputs = Inputs::find(&["data/demo/synthetic-02.flac".into()], Accept::Audio, None)?;
        let mut corpus = Corpus::read(&inputs, &recipe, &Reading::default())?;
        let geometry = Architecture::Spectral(crate::architecture::SpectralConfig::new(0, 1, 1, 1))
            .geometry(crate::architecture::Dimensions::of(&recipe, &AudioConfig::default()));
        let audio = corpus.samples(0, 0..100 * 256)?;
        let config = TrainConfig { segment_frames: 10, batch_size: 20, ..TrainConfig::default() };
        for used in [0..3, 40..41, 40..55] {
            corpus.clips[0].frames = used.clone();
            let spans = Sampler::new(&corpus, &config).cut_to(geometry).draw(1);
            let batch = corpus.batch(&spans, geometry)?;
            let length = 17 * 256 + 1024;
            assert!(batch.items.iter().all(|item| item.frames == 10) && batch.wave.len() == 20 * length);
            for (span, wave) in spans.iter().zip(batch.wave.chunks(length)) {
                let time = |at: usize| (span.first * 256 + at).checked_sub(4 * 256 + 384);
                let heard = |at| time(at).filter(|time| used.contains(&(time / 256))).map_or(0.0, |time| audio[time]);
                assert!(wave.iter().copied().eq((0..length).map(heard)), "{span:?}");
            }
        }
        Ok(())
    }
}
