"""Reading a program: exact simplification, proofs, formulas, differences, names and relatives."""
