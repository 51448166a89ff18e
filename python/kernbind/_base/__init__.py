"""What every other subpackage uses: errors, C types, and how arguments are read."""
