# Reads one task name per line of standard input and prints its score, so that R's start-up is not timed.
suppressMessages(library(phangorn))
input_directory <- commandArgs(trailingOnly = TRUE)
states <- as.matrix(read.csv(file.path(input_directory, "states.csv"), row.names = 1, colClasses = "character"))
costs <- as.matrix(read.table(file.path(input_directory, "costs.txt")))
alignment <- phyDat(states, type = "USER", levels = as.character(seq_len(nrow(costs)) - 1))
tree <- reorder(read.tree(file.path(input_directory, "tree.nwk")), "postorder")
starting_tree <- NJ(dist.hamming(alignment))

requests <- file("stdin", "r")
while (length(task_name <- readLines(requests, 1))) {
  score <- switch(task_name,
    sankoff = sankoff(tree, alignment, cost = costs),
    spr = attr(
      optim.parsimony(starting_tree, alignment, method = "fitch", rearrangements = "SPR", trace = 0),
      "pscore"
    )
  )
  cat(score, "\n")
}
