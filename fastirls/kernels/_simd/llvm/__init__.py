"""The only code that speaks LLVM. fastirls works without it."""
