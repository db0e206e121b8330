module outrigger/contrib/curio

go 1.24

require outrigger v0.0.0

replace outrigger => ../../go
