"""The implementation of `r.db`: SQL, typed rows and data frames, with referential integrity."""
