package fastjson

import (
	"math"
	"math/bits"
	"strconv"
)

// shortNumber is the length up to which a number with no exponent cannot round
// twice. Such a number is either exactly between two float32s, or further from
// that point than rounding to a float64 moves it.
const shortNumber = 12

// anyRoundsTwice reports whether roundsTwice holds for a number in JSON text.
func anyRoundsTwice(data []byte) bool {
	for i := 0; i < len(data); i++ {
		switch {
		case data[i] == '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '0' <= data[i] && data[i] <= '9':
			start, exponent := i, false
			for ; i < len(data) && inNumber[data[i]]; i++ {
				exponent = exponent || data[i] > '9'
			}
			if (exponent || i-start > shortNumber) && roundsTwice(string(data[start:i])) {
				return true
			}
		}
	}
	return false
}

var inNumber = func() (set [256]bool) {
	for _, c := range "0123456789.eE+-" {
		set[c] = true
	}
	return set
}()

// roundsTwice reports whether a number becomes another float32 if it is first
// rounded to a float64, as the faster library does.
func roundsTwice(number string) bool {
	wide, _ := strconv.ParseFloat(number, 64) // The decoder reports what is no number.
	// Only a float64 that lies exactly between two float32s can round either way,
	// and such a value uses at most 25 of the 53 bits.
	if bits.TrailingZeros64(math.Float64bits(wide)) < 53-25 {
		return false
	}
	narrow, _ := strconv.ParseFloat(number, 32)
	return float32(wide) != float32(narrow)
}
