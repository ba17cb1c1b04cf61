"""Reference panels and LD scores, with clumping and LD score regression."""
