"""Images and masks on disk: finding, checking, reading and writing them."""
