"""The posterior of topics and proportions."""
