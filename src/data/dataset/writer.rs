//! Writing a dataset file from many threads at once.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::format::{ALIGNMENT, Header, Index, PCM16_SCALE, Record, Section};
use crate::audio::Findings;
use crate::config::{AudioConfig, MelConfig};
use crate::data::statistics::add_moments;
use crate::offsets::FileExt;

const BLOCK_SAMPLES: usize = 1 << 17;
const SENT_AT_ONCE: usize = 4 << 20;

/// Clips lie in the file in the order in which they were finished; the index gives their true order.
pub struct Writer<'a> {
    file: &'a File,
    mel: &'a MelConfig,
    exported: Option<AudioConfig>,
    will_be_synced: bool,
    sent: AtomicUsize,
    end: AtomicUsize,
}

impl<'a> Writer<'a> {
    /// If the file `will_be_synced`, it is sent to the disk as it grows, so that little is left to wait for then.
    pub fn new(file: &'a File, mel: &'a MelConfig, exported: Option<AudioConfig>, will_be_synced: bool) -> Self {
        Self { file, mel, exported, will_be_synced, sent: 0.into(), end: size_of::<Header>().into() }
    }

    pub fn add(&self, name: &Path, samples: &[f32], mel: &[f32], floor: Option<f32>) -> io::Result<Record> {
        let pcm16 = fits_pcm16(samples);
        let audio = if pcm16 {
            self.put(2 * samples.len(), pcm16_blocks(samples))?
        } else {
            self.put(size_of_val(samples), [samples])?
        };
        let mut moments = vec![0.0; 2 * self.mel.mels];
        add_moments(mel, &mut moments);
        let mel = self.put(size_of_val(mel), [mel])?;
        let moments = self.put(size_of_val(&moments[..]), [moments])?;
        self.send_to_disk();
        let name = name.into();
        let samples = samples.len();
        let findings = Findings::default();
        Ok(Record { name, samples, floor, findings, segment_of: None, pcm16, audio, mel, moments })
    }

    fn put<T: bytemuck::Pod>(
        &self,
        bytes: usize,
        blocks: impl IntoIterator<Item = impl AsRef<[T]>>,
    ) -> io::Result<Section> {
        let offset = self.end.fetch_add(bytes.next_multiple_of(ALIGNMENT), Ordering::Relaxed);
        let mut place = offset;
        let mut crc = 0;
        for block in blocks {
            let block: &[u8] = bytemuck::cast_slice(block.as_ref());
            self.file.write_all_at(block, place as u64)?;
            (place, crc) = (place + block.len(), crc32c::crc32c_append(crc, block));
        }
        Ok(Section { offset, bytes, crc, verified: false.into() })
    }

    /// This advice makes Linux start writing. It drops only pages that are written already, and these are not.
    fn send_to_disk(&self) {
        let end = self.end.load(Ordering::Relaxed) / SENT_AT_ONCE * SENT_AT_ONCE;
        let start = self.sent.fetch_max(end, Ordering::Relaxed);
        if self.will_be_synced && start < end {
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(
                self.file,
                start as u64,
                ((end - start) as u64).try_into().ok(),
                rustix::fs::Advice::DontNeed,
            );
        }
    }

    pub fn finish(self, clips: Vec<Record>) -> io::Result<()> {
        let index = serde_json::to_vec(&Index { mel: self.mel.clone(), clips, exported: self.exported })?;
        let offset = self.end.into_inner();
        self.file.write_all_at(&index, offset as u64)?;
        self.file.write_all_at(bytemuck::bytes_of(&Header::new(&index, offset)), 0)
    }
}

/// Adding 1.5 × 2²³ leaves the nearest integer in the low bits, which vectorizes where a saturating cast does not.
fn to_pcm16(sample: f32) -> i16 {
    (sample * PCM16_SCALE + 12_582_912.0).to_bits() as i16
}

/// Samples are stored in 16 bits when that loses nothing.
fn fits_pcm16(samples: &[f32]) -> bool {
    let fits = |sample: f32| f32::from(to_pcm16(sample)) == sample * PCM16_SCALE;
    samples.chunks(1024).all(|block| block.iter().fold(true, |all, &sample| all & fits(sample)))
}

fn pcm16_blocks(samples: &[f32]) -> impl Iterator<Item = Vec<i16>> {
    samples.chunks(BLOCK_SAMPLES).map(|block| block.iter().map(|&sample| to_pcm16(sample)).collect())
}

/// What a clip with these samples has as the checksum of its audio.
pub fn checksum(samples: &[f32]) -> u32 {
    match fits_pcm16(samples) {
        true => pcm16_blocks(samples).fold(0, |crc, block| crc32c::crc32c_append(crc, bytemuck::cast_slice(&block))),
        false => crc32c::crc32c(bytemuck::cast_slice(samples)),
    }
}
