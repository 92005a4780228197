# Writes the files in this folder: Rscript write.R, with the package haven.
library(haven)

trees <- data.frame(
  site = factor(c("oak", "Zürich", "ash", "oak"), c("oak", "ash", "elm", "Zürich")),
  vigour = ordered(c("high", "low", "medium", "low"), c("low", "medium", "high")),
  height = c(1.5, -2.25, 1e5, 4),
  alive = c(TRUE, FALSE, TRUE, FALSE),
  gap_int = c(1L, NA, 3L, 4L),
  gap_logical = c(TRUE, NA, TRUE, FALSE),
  gap_text = c("a", NA, "b", "NA"),
  gap_factor = factor(c("a", NA, "b", "a")),
  day = as.Date("2024-01-30") + 0:3,
  time = as.POSIXct("2024-06-01 23:30", tz = "America/New_York") + 0:3 * 3600,
  wait = as.difftime(1:4, units = "days"),
  row.names = c("ann", "bo", "cy", "di")
)
trees$down <- 4:1
trees$id <- as.character(c(7L, 8L, 7L, 9L))
trees$centred <- scale(1:4, scale = FALSE)
trees$pair <- matrix(1:8, 4)
trees$nested <- list(1, 2:3, "a", NULL)
saveRDS(trees, "frame.rds")
dump("trees", "frame.R")

labels <- c("oak", "ash", "elm")
stan <- list(
  N = 2L, y = c(0.1, -1e-8), down = 5:1, none = integer(0), limits = c(-Inf, Inf),
  X = matrix(1:6, 2), A = array(as.numeric(1:24), c(2, 3, 4)), one = array(7, 1),
  rows = list(c(1, 2, 3), c(4, 5, 6)), u = c(oak = 1, ash = 2, elm = 3),
  W = matrix(1:9, 3, dimnames = list(labels, labels)),
  D = data.frame(a = c(1, 2), b = c(3, 4)), counts = table(c("b", "a", "b")),
  gaps = matrix(c(1L, NA, 3L, 4L), 2, dimnames = list(NULL, c("a", "b"))),
  distances = structure(c(1, 2, 1), Size = 3L, class = "dist")
)
saveRDS(stan, "list.rds", version = 2, compress = "xz")
dump(names(stan), "variables.R", envir = list2env(stan))
save(list = names(stan), file = "variables.rda", envir = list2env(stan))

train <- data.frame(y = c(1, 2, 3))
test <- data.frame(y = c(4, 5))
y <- c(9, 9)
prior_sd <- 2.5
double_it <- function(x) 2 * x
save(train, prior_sd, double_it, file = "one_frame.RData")
save(train, test, file = "two_frames.RData")
save(train, y, file = "frame_and_vector.RData")

survey <- function(income, answer) data.frame(
  voted = labelled(c(0, 1, 1, 0), c(no = 0, yes = 1)),
  region = labelled(c(3, 1, 2, 3), c(West = 1, North = 2, East = 3)),
  trust = labelled(c(1, 2, 4, 5), c(none = 1, complete = 5)),
  age = labelled(c(30, 99, 98, 45), c(Refused = 99)),
  day = as.Date("2024-01-30") + 0:3, income = income, answer = answer
)
scale <- c(low = 1, medium = 2, high = 3)
stata <- survey(
  c(10, tagged_na("z"), 30, 40),
  labelled(c(3, tagged_na("a"), 1, 3), c(scale, verweigert = tagged_na("a")))
)
spss <- survey(
  labelled_spss(c(10, -2, 30, 40), na_range = c(-9, -1)),
  labelled_spss(c(3, 4, 1, 3), c(scale, verweigert = 4), na_values = 4)
)
write_dta(stata, "survey.dta")
write_sav(spss, "survey.sav")
saveRDS(read_dta("survey.dta"), "survey_from_stata.rds")
saveRDS(read_sav("survey.sav", user_na = TRUE), "survey_from_spss.rds")
