package main

import (
	"encoding/binary"
	"math/big"

	bls "github.com/consensys/gnark-crypto/ecc/bls12-381"
)

// keyLength is the points in each list of the key. Aggregating n proofs takes 2n.
const keyLength = 32

// aggregationKey is SnarkPack's key in bellperson's format: the powers of two secrets in G1, and then in G2. These
// secrets are public, so anyone can forge an aggregate for it.
func aggregationKey() []byte {
	_, _, g1, g2 := bls.Generators()
	inG1 := func(scalar *big.Int) []byte {
		point := new(bls.G1Affine).ScalarMultiplication(&g1, scalar).Bytes()
		return point[:]
	}
	inG2 := func(scalar *big.Int) []byte {
		point := new(bls.G2Affine).ScalarMultiplication(&g2, scalar).Bytes()
		return point[:]
	}

	var key []byte
	for _, inGroup := range []func(*big.Int) []byte{inG1, inG2} {
		for _, secret := range []int64{5, 7} {
			key = binary.BigEndian.AppendUint32(key, keyLength)
			for power := range int64(keyLength) {
				key = append(key, inGroup(new(big.Int).Exp(big.NewInt(secret), big.NewInt(power), nil))...)
			}
		}
	}
	return key
}
