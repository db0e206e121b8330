module outrigger

go 1.24
