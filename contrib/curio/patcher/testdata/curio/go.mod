module example.com/curio

go 1.99

require example.com/other v1.0.0
