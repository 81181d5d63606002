"""Print as JSON what TensorBoard's own reader finds in a folder of events: steps, values and formats."""

import io
import json
import sys
import wave

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def samples_in(wav: bytes) -> int:
    with wave.open(io.BytesIO(wav)) as reader:
        return reader.getnframes()


events = EventAccumulator(sys.argv[1]).Reload()
tags = events.Tags()
found = {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in tags["scalars"]}
for tag in tags["audio"]:
    found[tag] = [(event.step, samples_in(event.encoded_audio_string)) for event in events.Audio(tag)]
for tag in tags["images"]:
    found[tag] = [(event.step, len(event.encoded_image_string)) for event in events.Images(tag)]
sounds = [events.Audio(tag)[-1] for tag in tags["audio"]]
formats = {
    "audio": [(sound.sample_rate, sound.encoded_audio_string[:4].decode()) for sound in sounds],
    "images": [events.Images(tag)[-1].encoded_image_string[1:4].decode() for tag in tags["images"]],
}
print(json.dumps({**found, "formats": formats}))
