"""Make tests/fixtures/audio: one short sound in the forms that recorders, editors and pipes write. Needs ffmpeg.

The sound fits in 8 bits, so every file in lossless/ holds exactly the same samples once its channels are averaged.
"""

import struct
import subprocess
from pathlib import Path

import numpy as np
import soundfile

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "audio"
RATE = 22050
LENGTH = 3001

Chunk = tuple[bytes, bytes]


def sweep() -> np.ndarray:
    """A rising tone, which matches no shifted copy of itself."""
    time = np.arange(LENGTH) / RATE
    sound = 0.5 * np.sin(np.pi * time / time[-1]) ** 0.5 * np.sin(2 * np.pi * (200 + 6000 * time) * time)
    return np.asarray(np.round(np.nan_to_num(sound) * 128) * 256, dtype="<i2")


def ffmpeg(path: Path, options: str, piped: bool = False) -> None:
    command = ["ffmpeg", "-v", "error", "-y", "-i", str(FOLDER / "lossless" / "16.wav"), "-bitexact", *options.split()]
    output = subprocess.run([*command, "-" if piped else str(path)], check=True, stdout=subprocess.PIPE).stdout
    if piped:
        path.write_bytes(output)


def riff(chunks: list[Chunk], pad: bool = True) -> bytes:
    body = b"".join(name + struct.pack("<I", len(data)) + data + bytes(pad * len(data) % 2) for name, data in chunks)
    return b"RIFF" + struct.pack("<I", 4 + len(body)) + b"WAVE" + body


def layout(width: int, bits: int, tag: int = 1, extension: bytes = b"") -> Chunk:
    return b"fmt ", struct.pack("<HHIIHH", tag, 1, RATE, RATE * width, width, bits) + extension


def save_with_libsndfile(folder: Path, sound: np.ndarray) -> None:
    for name, container, subtype, endian in [
        ("8.wav", "WAV", "PCM_U8", "FILE"),
        ("16.wav", "WAV", "PCM_16", "FILE"),
        ("24-extensible.wav", "WAVEX", "PCM_24", "FILE"),
        ("32.wav", "WAV", "PCM_32", "FILE"),
        ("float.wav", "WAV", "FLOAT", "FILE"),
        ("double-extensible.wav", "WAVEX", "DOUBLE", "FILE"),
        ("big-endian.wav", "WAV", "PCM_24", "BIG"),
        ("rf64.wav", "RF64", "PCM_16", "FILE"),
        ("16.flac", "FLAC", "PCM_16", "FILE"),
        ("24.flac", "FLAC", "PCM_24", "FILE"),
        ("24.aiff", "AIFF", "PCM_24", "FILE"),
        ("little-endian.aifc", "AIFF", "PCM_16", "LITTLE"),
        ("float.aifc", "AIFF", "FLOAT", "FILE"),
        ("little-endian.sph", "NIST", "PCM_16", "LITTLE"),
        ("big-endian.sph", "NIST", "PCM_16", "BIG"),
        ("16.caf", "CAF", "PCM_16", "FILE"),
    ]:
        samples = sound / 32768 if subtype in ("FLOAT", "DOUBLE") else sound
        soundfile.write(folder / name, samples, RATE, subtype, endian, container)
    side = sound[::-1] // 2
    soundfile.write(folder / "stereo.wav", np.stack([sound + side, sound - side], 1), RATE)
    soundfile.write(folder / "four-channels.flac", np.stack([sound + side, sound, sound - side, sound], 1), RATE)


def save_odd_forms(folder: Path, sound: np.ndarray) -> None:
    data, wide = (b"data", sound.tobytes()), (b"data", (sound.astype("<i4") << 16).tobytes())
    plain, flac = riff([layout(2, 16), data]), (folder / "16.flac").read_bytes()
    extension = struct.pack("<HHI", 22, 24, 4) + bytes.fromhex("0100000000001000800000aa00389b71")
    for name, content in {
        "24-in-32.wav": riff([layout(4, 32, 0xFFFE, extension), wide]),
        "24-in-32-high.wav": riff([layout(4, 24), wide]),
        "24-in-32-low.wav": riff([layout(4, 24), (b"data", (sound.astype("<i4") << 8).tobytes())]),
        "odd-chunks.wav": riff([(b"JUNK", b"odd"), layout(2, 16), (b"bext", b"1"), data, (b"LIST", b"INFO!")]),
        "odd-chunk-unpadded.wav": riff([layout(2, 16), (b"bext", b"odd"), data], pad=False),
        "data-first.wav": riff([data, layout(2, 16)]),
        "zero-length.wav": plain[:4] + bytes(4) + plain[8:40] + bytes(4) + plain[44:],
        "id3-tagged.wav": b"ID3\3\0\0\0\0\0\x0a" + bytes(10) + plain,
        "id3-tagged.flac": b"ID3\3\0\0\0\0\0\x0a" + bytes(10) + flac + b"TAG" + bytes(125),
    }.items():
        (folder / name).write_bytes(content)
    ffmpeg(folder / "8.aiff", "-c:a pcm_s8")
    ffmpeg(folder / "piped.wav", "-f wav", piped=True)
    ffmpeg(folder / "piped-rf64.wav", "-f wav -rf64 always", piped=True)
    ffmpeg(folder / "piped.aiff", "-f aiff", piped=True)
    ffmpeg(folder / "piped.flac", "-f flac -frame_size 512", piped=True)
    ffmpeg(folder / "alac.m4a", "-c:a alac")
    ffmpeg(folder / "flac.oga", "-c:a flac -frame_size 512 -page_duration 40000")


def save_lossy_forms(folder: Path, sound: np.ndarray) -> None:
    soundfile.write(folder / "a-law.wav", sound, RATE, "ALAW")
    soundfile.write(folder / "mu-law.wav", sound, RATE, "ULAW")
    soundfile.write(folder / "lame.mp3", sound, RATE)
    soundfile.write(folder / "one-page.ogg", sound, RATE)
    stereo = "-af pan=stereo|c0=c0|c1=c0"
    for name, options in {
        "44100-stereo.mp3": f"{stereo} -ar 44100",
        "pages.ogg": f"{stereo} -c:a libvorbis -page_duration 40000",
        "one-page.opus": "-c:a libopus",
        "pages.opus": f"{stereo} -c:a libopus -page_duration 40000",
        "opus.mp4": "-c:a libopus",
        "aac.m4a": "-c:a aac",
        "faststart.m4a": f"{stereo} -c:a aac -ar 44100 -movflags faststart",
    }.items():
        ffmpeg(folder / name, options)
    ffmpeg(folder / "itunes.m4a", "-c:a aac -use_editlist 0")
    add_itunes_tag(folder / "itunes.m4a", f" 00000000 {1024:08X} {-LENGTH % 1024:08X} {LENGTH:016X}")


def add_itunes_tag(path: Path, text: str) -> None:
    """Apple's way to state the delay. The tag goes into ffmpeg's list of tags, which ends the file."""

    def box(name: bytes, content: bytes) -> bytes:
        return struct.pack(">I", 8 + len(content)) + name + content

    names = box(b"mean", bytes(4) + b"com.apple.iTunes") + box(b"name", bytes(4) + b"iTunSMPB")
    tag = box(b"----", names + box(b"data", struct.pack(">II", 1, 0) + text.encode()))
    content = bytearray(path.read_bytes())
    for name in (b"moov", b"udta", b"meta", b"ilst"):
        start = content.rindex(name) - 4
        struct.pack_into(">I", content, start, len(content) + len(tag) - start)
    path.write_bytes(content + tag)


def save_forms_without_a_length(folder: Path, sound: np.ndarray) -> None:
    soundfile.write(folder / "adpcm.wav", sound, RATE, "IMA_ADPCM")
    ffmpeg(folder / "browser.webm", "-c:a libopus -f webm", piped=True)
    ffmpeg(folder / "untagged.mp3", "-q:a 2 -id3v2_version 0 -write_xing 0")
    ffmpeg(folder / "raw.aac", "-c:a aac")


def main() -> None:
    for name, save in [
        ("lossless", save_with_libsndfile),
        ("lossless", save_odd_forms),
        ("lossy", save_lossy_forms),
        ("padded", save_forms_without_a_length),
    ]:
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        save(FOLDER / name, sweep())


if __name__ == "__main__":
    main()
