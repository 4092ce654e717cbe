"""What every layer uses: checks, errors, atomic writes, threads and ordered maps."""
