struct Particle {
    float3 position, velocity;
    int bounces;
};

// Advances each particle by the time dt. Particles bounce off a floor at z = 0.
__global__ void step(Particle *particles, int n, float3 gravity, float dt)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    Particle p = particles[i];
    p.velocity = {p.velocity.x + gravity.x * dt, p.velocity.y + gravity.y * dt,
                  p.velocity.z + gravity.z * dt};
    p.position = {p.position.x + p.velocity.x * dt, p.position.y + p.velocity.y * dt,
                  p.position.z + p.velocity.z * dt};
    if (p.position.z < 0) {
        p.position.z = -p.position.z;
        p.velocity.z = -p.velocity.z;
        p.bounces++;
    }
    particles[i] = p;
}
