"""What every other package needs: errors, records, options and small parsers."""
