"""Other tools' and databases' files → stave files."""
