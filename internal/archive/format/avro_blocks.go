package format

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"time"
)

// Avro has no place for a checksum. So a block is a deflate stream that stores
// its records uncompressed, and ends with empty pieces. Each piece begins with
// a byte of which inflaters ignore five bits (RFC 1951, 3.2.4), and those bits
// hold the block's [seal].
const (
	pieceHeadBytes = 5
	spareBits      = 5
	avroSealBytes  = sealBits / spareBits * pieceHeadBytes
)

const (
	avroMagic  = "Obj\x01"
	versionKey = "beampubsub.archive"
	version    = "2"

	// syncMark begins the sync marker of a sealed file, and the rest is random. The
	// marker follows every block too, so no reader gets past a damaged one.
	syncMark  = "\xf5bpsarc2"
	syncBytes = 16
)

// avroHeader is all that comes before the sync marker.
var avroHeader = func() []byte {
	metadata := []string{"avro.schema", avroSchemaText, "avro.codec", "deflate", versionKey, version}
	header := binary.AppendVarint([]byte(avroMagic), int64(len(metadata)/2))
	for _, text := range metadata {
		header = append(binary.AppendVarint(header, int64(len(text))), text...)
	}
	return append(header, 0)
}()

// sealedHeader returns the header of a sealed file, to the end of its sync
// marker, or nil for any other file. It looks only for the marker, so it also
// finds a header that is damaged.
func sealedHeader(head []byte) []byte {
	at := bytes.Index(head[:min(len(head), len(avroHeader)+2*syncBytes)], []byte(syncMark))
	if at < 0 || at+syncBytes > len(head) {
		return nil
	}
	return head[:at+syncBytes]
}

func appendPieceHead(dst []byte, first byte, length int) []byte {
	dst = binary.LittleEndian.AppendUint16(append(dst, first), uint16(length))
	return binary.LittleEndian.AppendUint16(dst, ^uint16(length))
}

func appendAvroSeal(dst []byte, s seal) []byte {
	for shift := 0; shift < sealBits; shift += spareBits {
		dst = appendPieceHead(dst, byte(s>>shift)<<(8-spareBits), 0)
	}
	dst[len(dst)-pieceHeadBytes] |= 1 // This bit marks the last piece of the deflate stream.
	return dst
}

// openBlock returns a block's seal, its number of records and its deflate
// stream, or false unless every byte is as it was written.
func openBlock(block []byte) (s seal, records int, stream []byte, sound bool) {
	if len(block) < avroSealBytes {
		return 0, 0, nil, false
	}
	part, tail := block[:len(block)-avroSealBytes], block[len(block)-avroSealBytes:]
	for i := range sealBits / spareBits {
		s |= seal(tail[i*pieceHeadBytes]>>(8-spareBits)) << (i * spareBits)
	}
	count, n := binary.Varint(part)
	_, m := binary.Varint(part[max(n, 0):])
	if count <= 0 || count > MaxRecords || m <= 0 {
		return 0, 0, nil, false
	}
	return s, int(count), block[n+m:], s.fits(part) && bytes.Equal(tail, appendAvroSeal(nil, s))
}

// blockWriter writes a sealed container file. A full block is written only when
// the next record comes, since its seal must say whether it is the last.
type blockWriter struct {
	file            io.Writer
	sync            []byte
	offset          int
	before, records int
	data, block     []byte
}

func newBlockWriter(file io.Writer) (*blockWriter, error) {
	w := &blockWriter{file: file, sync: make([]byte, syncBytes), offset: len(avroHeader) + syncBytes}
	rand.Read(w.sync[copy(w.sync, syncMark):])
	_, err := file.Write(slices.Concat(avroHeader, w.sync))
	return w, err
}

func (w *blockWriter) add(record []byte) (err error) {
	if len(w.data) >= bufferBytes {
		err = w.write(false)
	}
	w.data, w.records = append(w.data, record...), w.records+1
	return err
}

func (w *blockWriter) Finish() error {
	if w.records == 0 {
		return nil
	}
	return w.write(true)
}

// beginBlock returns a block up to its first piece of data, which it puts at an
// even offset with empty pieces. Avro C++ 1.12.1 fails if a read of the file ends
// just as it has inflated a multiple of 128 KiB. Reads end at even offsets, and
// those multiples, which follow an odd number of heads, then end at odd ones.
func (w *blockWriter) beginBlock() []byte {
	pieces := (len(w.data) + math.MaxUint16 - 1) / math.MaxUint16
	for empty := 0; ; empty++ {
		block := binary.AppendVarint(w.block[:0], int64(w.records))
		block = binary.AppendVarint(block, int64(len(w.data)+(empty+pieces)*pieceHeadBytes+avroSealBytes))
		for range empty {
			block = appendPieceHead(block, 0, 0)
		}
		if (w.offset+len(block))%2 == 0 {
			return block
		}
	}
}

func (w *blockWriter) write(last bool) error {
	block := w.beginBlock()
	for piece := range slices.Chunk(w.data, math.MaxUint16) {
		block = append(appendPieceHead(block, 0, len(piece)), piece...)
	}
	w.block = append(appendAvroSeal(block, sealOf(block, w.before, last)), w.sync...)
	w.offset, w.before, w.records, w.data = w.offset+len(w.block), w.before+w.records, 0, w.data[:0]
	_, err := w.file.Write(w.block)
	return err
}

// sealedAvro reads what a blockWriter wrote. It finds the blocks by the sync
// marker and not by their lengths, so that it can go on after damage.
type sealedAvro struct {
	sequence
	blocks   *bufio.Scanner
	sync     []byte
	searched int // Bytes of the current block in which no marker begins.

	inflater io.Reader
	inflated bytes.Buffer
	// unread has the current block's records that are left.
	unread []byte
	left   int
}

// newSealedAvro is given a file whose buffer begins with header.
func newSealedAvro(file *bufio.Reader, header []byte) *sealedAvro {
	text, sync := header[:len(header)-syncBytes], header[len(header)-syncBytes:]
	d := &sealedAvro{sequence: sequence{sealed: true}, blocks: bufio.NewScanner(file), sync: bytes.Clone(sync), inflater: flate.NewReader(nil)}
	if !bytes.Equal(text, avroHeader) {
		d.spoil(errors.New("its header is changed"))
	}
	_, _ = file.Discard(len(header)) // The header is in the buffer, so this cannot fail.
	d.blocks.Buffer(nil, maxBlockBytes+bufferBytes)
	d.blocks.Split(d.split)
	return d
}

// split gives each block with its marker, and then whatever follows the last.
func (d *sealedAvro) split(data []byte, atEOF bool) (advance int, block []byte, err error) {
	switch i := bytes.Index(data[d.searched:], d.sync); {
	case i >= 0:
		advance = d.searched + i + syncBytes
	case atEOF && len(data) > 0:
		advance = len(data)
	default:
		d.searched = max(0, len(data)-syncBytes)
		return 0, nil, nil
	}
	d.searched = 0
	return advance, data[:advance], nil
}

func (d *sealedAvro) read() (_ entry, err error) {
	for d.left == 0 {
		if !d.blocks.Scan() {
			if d.blocks.Err() != nil {
				d.spoil(errors.New("a block has no end"))
			}
			return entry{}, cmp.Or(d.end(), io.EOF)
		}
		if err := d.load(d.blocks.Bytes()); err != nil {
			return entry{}, err
		}
	}
	if err := d.take(); err != nil {
		return entry{}, err
	}
	var r subscriptionRecord
	if d.unread, err = avroSchema().Decode(d.unread, &r); err != nil {
		return entry{}, damagedAvro(err)
	}
	d.left--
	m := r.message()
	if r.PublishTime != 0 {
		m.PublishTime = time.UnixMicro(r.PublishTime).UTC()
	}
	return entry{Message: m, verified: true}, nil
}

// load makes block the current one, if it is sound and in its place.
func (d *sealedAvro) load(block []byte) error {
	block, ended := bytes.CutSuffix(block, d.sync)
	switch s, records, stream, sound := openBlock(block); {
	case !ended:
		d.spoil(errors.New("it is cut short, or its sync marker is changed"))
	case !sound:
		d.spoil(errChanged)
	case d.admit(s, records):
		d.inflated.Reset()
		_ = d.inflater.(flate.Resetter).Reset(bytes.NewReader(stream), nil) // Reset cannot fail.
		if _, err := d.inflated.ReadFrom(io.LimitReader(d.inflater, maxBlockBytes)); err != nil {
			return damagedAvro(err)
		}
		d.unread, d.left = d.inflated.Bytes(), records
	}
	return nil
}
