"""One file for each command of `stanflow`, in folders by what the command takes."""
