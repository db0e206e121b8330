module outrigger/contrib/curio

go 1.24

require outrigger v0.0.0

require github.com/klauspost/compress v1.18.5 // indirect

replace outrigger => ../../go
