"""The types of installed names and of the project's expressions, as jedi infers them from source text."""
