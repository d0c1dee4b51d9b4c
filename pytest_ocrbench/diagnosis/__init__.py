"""Why an answer is wrong: its flags, and the causes of its edits."""
