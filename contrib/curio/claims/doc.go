// Package claims decides which proving tasks a Curio node claims, and when it hands a WindowPoSt partition back to
// the cluster. The patch copies it into Curio. It imports nothing of Curio's, so that it can be tested without Curio.
package claims
