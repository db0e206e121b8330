package config

type CurioConfig struct {
	Colour string // A comment that ends the last line.
}

func DefaultCurioConfig() *CurioConfig {
	return &CurioConfig{
		Colour: "red",
	}
}
