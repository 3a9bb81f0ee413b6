"""This package holds the drivers of real cameras, and the code that reads them and checks their pictures."""
