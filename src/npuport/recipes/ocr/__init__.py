"""PP-OCR: a detector, an optional orientation classifier and a recognizer."""
