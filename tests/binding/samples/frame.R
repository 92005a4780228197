trees <-
structure(list(site = structure(c(1L, 4L, 2L, 1L), levels = c("oak", 
"ash", "elm", "Zürich"), class = "factor"), vigour = structure(c(3L, 
1L, 2L, 1L), levels = c("low", "medium", "high"), class = c("ordered", 
"factor")), height = c(1.5, -2.25, 100000, 4), alive = c(TRUE, 
FALSE, TRUE, FALSE), gap_int = c(1L, NA, 3L, 4L), gap_logical = c(TRUE, 
NA, TRUE, FALSE), gap_text = c("a", NA, "b", "NA"), gap_factor = structure(c(1L, 
NA, 2L, 1L), levels = c("a", "b"), class = "factor"), day = structure(c(19752, 
19753, 19754, 19755), class = "Date"), time = structure(c(1717299000, 
1717302600, 1717306200, 1717309800), class = c("POSIXct", "POSIXt"
), tzone = "America/New_York"), wait = structure(c(1, 2, 3, 4
), class = "difftime", units = "days"), down = 4:1, id = c("7", 
"8", "7", "9"), centred = structure(c(-1.5, -0.5, 0.5, 1.5), dim = c(4L, 
1L), "`scaled:center`" = 2.5), pair = structure(1:8, dim = c(4L, 
2L)), nested = list(1, 2:3, "a", NULL)), row.names = c("ann", 
"bo", "cy", "di"), class = "data.frame")
