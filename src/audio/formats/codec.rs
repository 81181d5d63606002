//! From a container's packets to samples.

use symphonia::core::codecs::audio::well_known::{CODEC_ID_OPUS, CODEC_ID_VORBIS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::packet::Packet;

use super::opus::Opus;
use super::{Format, Unreadable};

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
