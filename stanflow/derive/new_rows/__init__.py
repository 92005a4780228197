"""The same model on other rows, with what it learned from the fitted ones held fixed."""
