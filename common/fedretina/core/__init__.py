"""What every layer needs: errors, records, seeding, files, progress and processes."""
