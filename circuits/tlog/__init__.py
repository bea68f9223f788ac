"""The public log's formats: the RFC 9162 tree, C2SP notes and tiles, and its entries."""
