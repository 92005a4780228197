// No parameters and no observations: each draw is one simulated class.
data {
  int<lower=2> children;
}
transformed data {
  vector[365] any_day = rep_vector(1.0 / 365, 365);
}
generated quantities {
  int shared = 0;
  {
    array[365] int taken = rep_array(0, 365);
    for (child in 1:children) {
      int day = categorical_rng(any_day);
      shared = shared || taken[day];
      taken[day] = 1;
    }
  }
}
