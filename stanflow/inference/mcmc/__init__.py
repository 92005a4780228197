"""The other Markov chain methods: Metropolis, Gibbs, slice and plain Hamiltonian sampling."""
