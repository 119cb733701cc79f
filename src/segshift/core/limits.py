"""The sizes past which input is refused."""

IGNORE = 255
"""The label of a pixel that has no class. Labels are bytes, which sets the limit on classes."""

MAX_CLASSES = 255
MAX_BANDS = 512
MAX_TILE = 32_768
MAX_WHOLE_PIXELS = 150_000_000
"""For a file that has to be decoded whole."""
MAX_WINDOWED_PIXELS = 40_000_000_000
"""For a raster that can be read by windows."""
MAX_YAML_BYTES = 256 * 1024
MAX_YAML_DEPTH = 16
