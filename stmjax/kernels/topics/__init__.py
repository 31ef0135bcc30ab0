"""Topics and proportions by maximum likelihood."""
