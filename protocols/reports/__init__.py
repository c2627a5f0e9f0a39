"""Self-contained HTML pages of a profile and of a model, made from what their reader has learnt anyway."""
