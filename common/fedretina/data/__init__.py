"""From files to a manifest: images, labels, patients and splits."""
