//! Every format that Symphonia reads.

use std::fs::File;

use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;

use super::{Decoder, Format, Opened, Unreadable, unreadable};

struct PacketDecoder {
    container: Box<dyn FormatReader>,
    codec: Box<dyn AudioDecoder>,
    track: u32,
    packet: Vec<f32>,
    damage: Option<String>,
}

pub fn open(file: File) -> Result<Opened, Unreadable> {
    let stream = MediaSourceStream::new(Box::new(file), Default::default());
    let Ok(container) =
        symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default())
    else {
        return unreadable("not a known audio format");
    };
    let track = container.default_track(TrackType::Audio);
    let Some((track, parameters)) = track.and_then(|track| Some((track.id, track.codec_params.as_ref()?.audio()?)))
    else {
        return unreadable("the file has no audio track");
    };
    let codec = symphonia::default::get_codecs()
        .make_audio_decoder(parameters, &AudioDecoderOptions::default())
        .map_err(|error| Unreadable(error.to_string()))?;
    let parameters = codec.codec_params();
    let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
    let format = Format::new(codec.codec_info().short_name.into(), parameters.sample_rate.unwrap_or(0), channels)?;
    Ok((Box::new(PacketDecoder { container, codec, track, packet: Vec::new(), damage: None }), format))
}

impl Decoder for PacketDecoder {
    fn decode(&mut self, samples: &mut Vec<f32>) -> Result<bool, Unreadable> {
        let decoded = match self.container.next_packet() {
            Ok(None) => return Ok(false),
            Ok(Some(packet)) if packet.track_id != self.track => return Ok(true),
            Ok(Some(packet)) => self.codec.decode(&packet),
            Err(error) => Err(error),
        };
        match decoded {
            Ok(decoded) => decoded.copy_to_vec_interleaved(&mut self.packet),
            Err(error) => self.damage = Some(error.to_string()),
        }
        samples.append(&mut self.packet);
        Ok(self.damage.is_none())
    }

    fn damage(&self) -> Option<String> {
        self.damage.clone()
    }
}
