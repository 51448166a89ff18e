"""An op that updates an array of structs: first on a copy, then in place with out=."""

from pathlib import Path

import numpy as np

import kernbind as kb

m = kb.load(Path(__file__).with_name("particles.cu"))
step = m.step.op("particles[n] -> particles[n]", bind={"gravity": (0, 0, -10)})

particles = np.zeros(3, m.Particle.dtype)
particles["position"][:, 2] = [1, 10, 100]

moved = step(particles, dt=0.5)
print("a copy", moved["velocity"][:, 2].tolist(), "from", particles["velocity"][:, 2].tolist())

for _ in range(200):
    step(particles, dt=0.01, out=particles)
print("bounces after 2 s", particles["bounces"].tolist())
