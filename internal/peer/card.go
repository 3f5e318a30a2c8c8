package peer

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"unicode"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

const (
	// MaxManagers is the most that a card may have.
	MaxManagers = 16
	maxAddress  = 260
	maxCA       = 8 << 10
)

// Authority returns the certificate authority of a card that can work.
func Authority(card *heddlev1.Card) (*x509.Certificate, error) {
	if err := CheckManagers(card.GetManagers()); err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(card.Ca))
	if block == nil || len(card.Ca) > maxCA {
		return nil, errors.New("the card's ca is missing or is no certificate in PEM; copy the card again, whole")
	}
	ca, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("the card's ca is damaged: %w; copy the card again, whole", err)
	}
	return ca, nil
}

// CheckManagers refuses what cannot be the addresses of a cluster's managers.
func CheckManagers(addresses []string) error {
	if len(addresses) == 0 || len(addresses) > MaxManagers {
		return fmt.Errorf("the card has %d managers; it needs the HOST:PORT of 1 to %d", len(addresses), MaxManagers)
	}
	for _, address := range addresses {
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" || strings.ContainsFunc(host, unicode.IsSpace) || len(address) > maxAddress {
			return fmt.Errorf("the manager's address %.80q is not HOST:PORT", address)
		}
	}
	return nil
}
