module outrigger/contrib/curio

go 1.24
