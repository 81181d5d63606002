//! From a container's packets to samples.

use opus_pure::{MAX_PACKET_SAMPLES, OpusMSDecoder};
use symphonia::core::codecs::audio::well_known::{CODEC_ID_OPUS, CODEC_ID_VORBIS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::packet::Packet;

use super::{Format, Unreadable, unreadable};

pub enum Codec {
    Opus(Box<Opus>),
    Other(Box<dyn AudioDecoder>),
}

impl Codec {
    pub fn new(parameters: &AudioCodecParameters) -> Result<(Self, Format), Unreadable> {
        if parameters.codec == CODEC_ID_OPUS {
            return Opus::new(parameters).map(|(opus, format)| (Self::Opus(Box::new(opus)), format));
        }
        // The MP3 decoder would also trim by an estimated length, and lose the end of a file.
        let options = AudioDecoderOptions::default().gapless(parameters.codec == CODEC_ID_VORBIS);
        let decoder = symphonia::default::get_codecs().make_audio_decoder(parameters, &options)?;
        let name = match decoder.codec_info().short_name {
            "vorbis" => "Vorbis".into(),
            name => name.to_uppercase().replace('_', " "),
        };
        let parameters = decoder.codec_params();
        let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
        let format = Format::new(name, parameters.sample_rate.unwrap_or(0), channels)?;
        Ok((Self::Other(decoder), format))
    }

    /// Replaces `samples` with the packet's, interleaved, or says what is wrong with it.
    pub fn decode(&mut self, packet: &Packet, format: &Format, samples: &mut Vec<f32>) -> Result<(), String> {
        let decoder = match self {
            Self::Opus(opus) => return opus.decode(packet, samples),
            Self::Other(decoder) => decoder,
        };
        let decoded = decoder.decode(packet).map_err(|error| error.to_string())?;
        if (decoded.spec().rate(), decoded.spec().channels().count()) != (format.rate, format.channels) {
            return Err("the rate or the number of channels changes".into());
        }
        decoded.copy_to_vec_interleaved(samples);
        Ok(())
    }
}

const OPUS_RATE: u32 = 48_000;

/// The identification header of RFC 7845.
pub struct OpusHead {
    channels: usize,
    pub delay: u16,
    /// In 1/256 dB.
    gain: i16,
    mapping_family: u8,
}

impl OpusHead {
    pub fn of(parameters: &AudioCodecParameters) -> Option<Self> {
        let head: &[u8; 11] = parameters.extra_data.as_ref()?.strip_prefix(b"OpusHead")?.first_chunk()?;
        // Version 0 is MP4's big-endian form.
        let from_bytes = if head[0] == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        let [delay, gain] = [2, 8].map(|offset| from_bytes([head[offset], head[offset + 1]]));
        Some(Self { channels: head[1].into(), delay, gain: gain as i16, mapping_family: head[10] })
    }
}

/// Symphonia finds Opus packets, but does not decode them.
pub struct Opus {
    decoder: OpusMSDecoder,
    gain: f32,
}

impl Opus {
    pub fn new(parameters: &AudioCodecParameters) -> Result<(Self, Format), Unreadable> {
        let Some(head) = OpusHead::of(parameters) else { return unreadable("the Opus header is damaged") };
        let format = Format::new("Opus".into(), OPUS_RATE, head.channels)?;
        let decoder = OpusMSDecoder::new(OPUS_RATE as i32, head.channels, head.mapping_family)
            .map_err(|error| Unreadable(format!("this kind of Opus is not supported: {error}")))?;
        Ok((Self { decoder, gain: 10f32.powf(f32::from(head.gain) / 256.0 / 20.0) }, format))
    }

    /// Replaces `samples` with the packet's, interleaved.
    pub fn decode(&mut self, packet: &Packet, samples: &mut Vec<f32>) -> Result<(), String> {
        let channels = self.decoder.channels();
        samples.resize(MAX_PACKET_SAMPLES * channels, 0.0);
        let frames =
            self.decoder.decode(&packet.data, MAX_PACKET_SAMPLES, samples).map_err(|error| error.to_string())?;
        samples.truncate(frames.saturating_sub(packet.trim_end.get() as usize) * channels);
        samples.iter_mut().for_each(|sample| *sample *= self.gain);
        Ok(())
    }
}
