"""kernbind's own arrays, devices, streams, graphs and textures."""
