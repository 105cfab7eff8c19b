package manifest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
)

// CompressedSuffix marks a key whose value is compressed with gzip.
const CompressedSuffix = ".gz"

var gzipMagic = []byte{0x1f, 0x8b}

// decompress returns any value that is not compressed as it is.
func (p *parser) decompress(value []byte) ([]byte, error) {
	if !bytes.HasPrefix(value, gzipMagic) {
		return value, nil
	}
	if !strings.HasSuffix(p.key, CompressedSuffix) {
		return nil, errors.New("the value is compressed; give it a key that ends in " + CompressedSuffix)
	}
	p.beyondStock("is compressed")
	reader, err := gzip.NewReader(bytes.NewReader(value))
	if err == nil {
		value, err = io.ReadAll(io.LimitReader(reader, int64(p.decompressedLeft)+1))
	}
	if err != nil {
		return nil, fmt.Errorf("the compressed data is damaged or cut short: %w", err)
	}
	p.decompressedLeft -= len(value)
	if p.decompressedLeft < 0 {
		return nil, errDecompressedTooBig
	}
	return value, nil
}

// withCompressionAdvice explains why a key that claims to be compressed was read as text.
func withCompressionAdvice(fault *Error, value []byte) *Error {
	if strings.HasSuffix(fault.Key, CompressedSuffix) && !bytes.HasPrefix(value, gzipMagic) {
		fault.Problem += "; the value is not gzip data: put the compressed file in binaryData or a Secret's data, encoded in base64 once"
	}
	return fault
}
