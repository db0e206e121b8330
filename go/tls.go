package outrigger

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
)

// readTLSFolder sets up mutual TLS from ca.pem, cert.pem and key.pem.
func readTLSFolder(folder, daemonName string) (*tls.Config, error) {
	read := func(name string) ([]byte, error) {
		text, err := os.ReadFile(filepath.Join(folder, name))
		return bytes.TrimPrefix(text, []byte("\ufeff")), err
	}
	authorities, authoritiesErr := read("ca.pem")
	chain, chainErr := read("cert.pem")
	key, keyErr := read("key.pem")
	if err := cmp.Or(authoritiesErr, chainErr, keyErr); err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s has no certificate in PEM form", filepath.Join(folder, "ca.pem"))
	}
	identity, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("cert.pem and key.pem in %s: %w", folder, err)
	}
	return &tls.Config{
		RootCAs: roots, ServerName: daemonName, Certificates: []tls.Certificate{identity}, MinVersion: tls.VersionTLS13,
	}, nil
}
