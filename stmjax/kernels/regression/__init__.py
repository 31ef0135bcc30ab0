"""From covariates to coefficients and their intervals."""
