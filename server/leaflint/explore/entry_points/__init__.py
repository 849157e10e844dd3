"""Where runs start: which functions are judged alone, and what their unseen callers are taken to do."""
