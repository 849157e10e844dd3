"""Notes what reading the code cannot tell: what each call met, the settings, and facts about tensors."""
