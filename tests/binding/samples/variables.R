N <-
2L
y <-
c(0.10000000000000001, -1e-08)
down <-
5:1
none <-
integer(0)
limits <-
c(-Inf, Inf)
X <-
structure(1:6, dim = 2:3)
A <-
structure(c(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 
16, 17, 18, 19, 20, 21, 22, 23, 24), dim = 2:4)
one <-
structure(7, dim = 1L)
rows <-
list(c(1, 2, 3), c(4, 5, 6))
u <-
c(oak = 1, ash = 2, elm = 3)
W <-
structure(1:9, dim = c(3L, 3L), dimnames = list(c("oak", "ash", 
"elm"), c("oak", "ash", "elm")))
D <-
structure(list(a = c(1, 2), b = c(3, 4)), class = "data.frame", row.names = c(NA, 
-2L))
counts <-
structure(1:2, dim = 2L, dimnames = structure(list(c("a", "b"
)), names = ""), class = "table")
gaps <-
structure(c(1L, NA, 3L, 4L), dim = c(2L, 2L), dimnames = list(
    NULL, c("a", "b")))
distances <-
structure(c(1, 2, 1), Size = 3L, class = "dist")
