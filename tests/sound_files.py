"""Made-up sound files."""

import numpy as np
import soundfile


def tone(pitch, seconds=0.1, rate=2000, seed=0):
    """Return a tone that fades in and out, and is the same sound at any rate."""
    random = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    wave = np.sin(2 * np.pi * (pitch * random.uniform(0.9, 1.1) * time + random.random()))
    return random.uniform(0.1, 0.5) * np.sin(np.pi * time / seconds) ** 2 * wave


def save(path, samples, rate=2000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        soundfile.write(file, samples, rate, **options)
    return path


def sound_folders(root, count=12, seed=0):
    """Write low and high tones of mixed rates, lengths and channels, in class folders."""
    for name, pitch in (("high", 600), ("low", 200)):
        for index in range(count):
            rate = (2000, 2000, 1600, 4410)[index % 4]
            samples = tone(pitch, (0.1, 0.08, 0.06)[index % 3], rate, [seed, pitch, index])
            if index % 5 == 0:
                samples = np.stack([samples, samples], 1)
            save(root / name / f"{index}.wav", samples, rate)
    return root
