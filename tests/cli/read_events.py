"""Print what TensorBoard's own reader finds in a folder of events, as JSON: each tag's steps and values."""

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
print(json.dumps(found))
